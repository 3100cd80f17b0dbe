"""The layers of `ag.nn` that work on images of one, two or three axes."""
