"""What a certificate states: risks, ledgers and claims, as plain records.

Nothing here derives a bound. That is for `pbgnet.bounds`, and again for `pbgnet.verify`, which may not import it.
"""
