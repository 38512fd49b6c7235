"""The HTTP front end: routes, the record, dispatch and leaderboards."""
