"""What the targets share in turning a loop nest into a kernel."""
