"""The state that lasts as long as applianced runs, and its connections to the dataplane and the MAD devices."""
