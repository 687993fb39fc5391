"""What pstn-doctor examines. All but `recording` works without OpenCV, which may be the fault."""
