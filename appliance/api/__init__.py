"""The queries and changes that the control socket offers, and the transaction that every change goes through."""
