"""The web page that shows a program at every stage. Python gathers the data, and `assets/` draws it."""
