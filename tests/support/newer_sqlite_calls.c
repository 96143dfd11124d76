/* A Python that was built for a newer SQLite links to these, which 3.34 lacks. hpcnode calls neither. */
#include <stdlib.h>

void sqlite3_serialize(void) { abort(); }
void sqlite3_deserialize(void) { abort(); }
