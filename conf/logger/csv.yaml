# Every run writes history.csv.
{}
