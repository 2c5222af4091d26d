"""`Calibrated` over other models: its scores, its promises, its peers and its speed."""
