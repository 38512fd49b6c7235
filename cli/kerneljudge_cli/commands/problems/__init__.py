"""`problems`: listing, showing, importing and checking problems here, and changing a service's."""
