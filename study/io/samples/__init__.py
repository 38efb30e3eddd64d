"""Tables of training samples, as spreadsheets save them."""
