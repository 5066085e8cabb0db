# Every run still writes history.csv.
{}
