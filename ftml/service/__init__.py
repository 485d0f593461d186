"""What the API and the workers share: settings, tables, state changes and the store."""
