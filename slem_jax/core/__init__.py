"""Arrays in, pytrees out. Nothing here knows of a table, a file or any one method."""
