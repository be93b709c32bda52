"""The headers of earlier formats, and their migration. The arrays of all formats are the same."""
