"""What the graph of a model shows: which elements are independent, and how to move them."""
