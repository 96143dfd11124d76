"""The head's database. Only this package knows SQL, or that aiosqlite runs on asyncio."""
