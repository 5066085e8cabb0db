"""The one reader of tables: labels, truths and answers, as other tools and people save them."""
