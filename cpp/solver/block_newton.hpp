// The minimum of a quadratic model plus a penalty on blocks. Proximal gradient steps let blocks in, and
// Newton steps solve on those that are in, and drop any that they carry through zero (Curtis, Dai & Robinson
// 2022).
#pragma once

#include "model/quadratic.hpp"
#include "penalty/blocks.hpp"
#include "solver/step_counter.hpp"

namespace proxfit {

// Goes on until `done`, which is told each cycle's gain. A Gram model's Newton systems are factored, and any
// other's are solved by conjugate gradients.
void descend_by_blocks(Quadratic& model, const BlockPenalty& penalty, StepCounter& counter,
                       const std::function<bool(double)>& done);

}  // namespace proxfit
