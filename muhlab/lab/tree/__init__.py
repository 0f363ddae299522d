"""Reading a user's muh tree: parsing its headers, compiling them and putting questions to their selectors."""
