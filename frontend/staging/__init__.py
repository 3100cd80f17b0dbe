"""`@function`: binding arguments, watching captures, and keeping the traces."""
