"""What a program is made of: `semaphores`, `buffers` with their `numa` placement, and `instructions`."""
