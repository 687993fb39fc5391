"""What pstn-doctor examines. Every module here works without OpenCV, which may be the fault."""
