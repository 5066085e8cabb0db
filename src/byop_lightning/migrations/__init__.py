"""Each older stored format, brought up to date in memory when it is opened."""
