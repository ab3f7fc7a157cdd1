"""Two ways to reach clients: over gRPC, and in this process."""
