"""Training and scoring the learned detector."""
