// The contracts of the core's interfaces, each checked on every implementation.
#include "check.hpp"

int main() {  // NOLINT(bugprone-exception-escape)
  using namespace proxfit::testing;
  proxfit::Team team(2, [] {});
  check_kernels(team);
  check_designs(team);
  check_losses(team);
  check_penalties();
  std::cout << failures << " checks failed\n";
  return failures > 0 ? 1 : 0;
}
