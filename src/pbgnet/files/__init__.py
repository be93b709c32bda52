"""Files to tables of text or arrays, and CSV out. Only a file's dialect is resolved here."""
