"""What clients and the controller say to each other, and how they meet."""
