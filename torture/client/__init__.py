"""The program that uses Onward: it enqueues, sends, signals, cancels, holds jobs, and resolves doubts."""
