"""What a model predicts. All that follows from the kind of label is behind `Outcome`."""
