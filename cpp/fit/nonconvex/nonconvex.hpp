// The squared loss with |t|^p for p < 1, as a penalty or as a constraint. The fits are local minima unless
// they carry the proof kExhaustive.
#pragma once

#include "fit/nonconvex/candidate_set.hpp"

namespace proxfit {

// The penalty at decreasing lams. No fit is worse than zero, the start, or the Lasso of the same weight,
// which only a single fit to large data may leave untried.
void fit_nonconvex_path(const Design& design, const Loss& loss, Power& penalty, const Vector& lams,
                        const Settings& settings, const Report& report);

// The least lam at which no penalized coefficient gains by leaving zero alone.
double nonconvex_entry_lam(const Design& design, const Loss& loss, Power& penalty, const Settings& settings);

// Measures the set at local minima of falling lams, from the null fit on, while `proceed` allows.
void follow_continuation(CandidateSet& set, Power& penalty, const Settings& given,
                         const std::function<bool()>& proceed);

// Subject to penalty <= budget, for 0 < p < 1. Bounds may only exclude columns.
Fit fit_nonconvex_ball(const Design& design, const Loss& loss, Power& penalty, double budget,
                       const Settings& settings);

// The same for p = 0. Each unit of max_iter allows about 1e5 cycles of search.
Fit fit_best_subset(const Design& design, const Loss& loss, Power& penalty, double budget,
                    const Settings& settings);

}  // namespace proxfit
