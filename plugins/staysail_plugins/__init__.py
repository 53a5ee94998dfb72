"""The plugins that come with Staysail. They use only its public API, and have none themselves."""
