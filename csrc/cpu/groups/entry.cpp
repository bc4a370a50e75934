#include "../entry.h"

#include "recursion.h"

Status path_fast_group_think(const Host* host, const GroupThink* think) {
  return within_memory([&] { return groups::Recursion(*host, *think).run(); });
}

Status path_fast_group_advance(const Host* host, const GroupAdvance* in) {
  return within_memory([&] { return groups::Recursion(*host, in->think, in).run(); });
}
