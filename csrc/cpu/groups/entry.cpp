#include "../entry.h"

#include "recursion.h"

Status path_fast_group_think(const Host* host, const GroupThink* think) {
  return within_memory([&] { return groups::Recursion(*host, *think).run(); });
}
