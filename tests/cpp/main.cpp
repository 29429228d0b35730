// The contracts of the core's interfaces, each checked on every implementation.
#include "check.hpp"

int main() {  // NOLINT(bugprone-exception-escape)
  using namespace proxfit::testing;
  proxfit::ThreadPool threads(2, [] {});
  check_kernels(threads);
  check_designs(threads);
  check_losses(threads);
  check_penalties();
  std::cout << failures << " checks failed\n";
  return failures > 0 ? 1 : 0;
}
