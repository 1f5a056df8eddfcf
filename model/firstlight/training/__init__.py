"""Training the causal LSTM."""
