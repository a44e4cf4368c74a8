"""The SQL behind `onward copy`, `onward doctor` and the Sandbox."""
