"""Gives ops and staged functions symbolic sizes (`ir/sizes/`), once their sizes have been seen to change."""
