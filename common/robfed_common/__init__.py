"""What coordinator and clients share: configuration, messages, problems and rules."""
