// Stands for a user's library. The program calls this, and nothing else of it.
int wrapped() { return 0; }
