"""The text format of the IR: its printer and its parser."""
