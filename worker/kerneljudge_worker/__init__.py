"""The worker: it takes jobs, leads each evaluation through its phases, and scores it."""
