"""Pure tensor functions, each with its equation. `[batch, time]` tensors are padded on the right."""
