"""The protocol as bytes, and the gRPC settings that both ends share."""
