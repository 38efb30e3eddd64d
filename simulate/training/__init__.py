"""What a training run consists of: its setting, its federation, the clients' algorithm, and its measures."""
