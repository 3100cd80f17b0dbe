"""The devices that hold tensors, the choice of one for each call, and copies between them."""
