"""What components and rules give: behind a network, on hierarchies and on tables."""
