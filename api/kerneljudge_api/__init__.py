"""The API process: HTTP routes, the database, the job queue and the leaderboards.

It never runs a submission's code and never imports torch. It trusts its settings and its database, accepts
verdicts only from authenticated workers, and treats all that users send as untrusted.

Each layer imports only from those after it: `server`, `app`, `web`, `workers`, `pruning`, `rescoring`,
`service`, `auth`, `submissions`, `problems`, `boards`, `queue`, `db`.
"""
