"""Reading a language model's reply: its answer, the code blocks in that, and the one to judge."""
