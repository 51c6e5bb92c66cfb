"""The image and the packages as a user gets them: each test module boots machines of its own."""
