"""The Kalman filter and the Rauch-Tung-Striebel smoother, for linear-Gaussian equations."""
