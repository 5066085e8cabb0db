"""One job in order: read, embed, train, write. Also its folder, its ranks and its resume."""
