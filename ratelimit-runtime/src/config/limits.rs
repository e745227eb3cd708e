//! The settings under `limits`.

use ratelimit_syntax::{canonical, unknown};

use super::value::Setting;
use crate::error::Error;
use crate::limit::{ConfiguredPlan, Limit, LimitSettings};
use crate::quantity::Units;

pub(super) const FIELDS: [&str; 5] = ["count", "per", "zone", "burst", "plans"];

#[derive(Default)]
pub(super) struct Limits(pub(super) Vec<LimitSettings>);

impl Limits {
    pub(super) fn set(&mut self, limit: &str, field: &str, setting: &Setting) -> Result<(), Error> {
        let settings = self.of(limit, setting);
        let is_repeated = match &*canonical(field) {
            field if FIELDS.contains(&field) && setting.is_blank() => false,
            "count" => settings.count.replace(count(setting, 1)?).is_some(),
            "burst" => settings.burst.replace(count(setting, 1)?).is_some(),
            "per" => settings.per.replace(setting.read(ratelimit_syntax::per)?).is_some(),
            "zone" => settings.zone.replace(setting.read(ratelimit_syntax::zone)?).is_some(),
            "plans" => {
                let set = |(plan, count): &(String, Setting)| self.set_plan(limit, plan, count);
                return plans(setting)?.iter().try_for_each(set);
            }
            _ => return Err(setting.mistake(unknown("setting", field, &FIELDS))),
        };
        if is_repeated { Err(setting.mistake("it is given twice")) } else { Ok(()) }
    }

    pub(super) fn set_plan(
        &mut self,
        limit: &str,
        plan: &str,
        count: &Setting,
    ) -> Result<(), Error> {
        if count.is_blank() {
            return Ok(());
        }
        let plans = &mut self.of(limit, count).plans;
        if plans.iter().any(|earlier| earlier.name.eq_ignore_ascii_case(plan)) {
            return Err(count.mistake("it is given twice"));
        }
        let is_unlimited = count.text()?.eq_ignore_ascii_case("unlimited");
        let count = if is_unlimited { None } else { Some(self::count(count, 0)?) };
        plans.push(ConfiguredPlan { name: plan.to_owned(), count });
        Ok(())
    }

    fn of(&mut self, limit: &str, setting: &Setting) -> &mut LimitSettings {
        let index =
            self.0.iter().position(|settings| settings.limit == limit).unwrap_or_else(|| {
                self.0.push(LimitSettings {
                    limit: limit.to_owned(),
                    setting: setting.name.clone(),
                    ..LimitSettings::default()
                });
                self.0.len() - 1
            });
        &mut self.0[index]
    }
}

/// The name of the declared limit that `setting` calls `name`. Any other name stays as it is written.
pub(super) fn spell<'a>(name: &'a str, setting: &Setting) -> Result<&'a str, Error> {
    if Limit::all().iter().any(|limit| limit.name() == name) {
        return Ok(name);
    }
    Ok(only_alike(name, setting)?.unwrap_or(name))
}

/// The declared limit whose name differs at most in letter case and punctuation.
pub(super) fn only_alike(name: &str, setting: &Setting) -> Result<Option<&'static str>, Error> {
    let mut alike = Limit::all().iter().filter(|limit| canonical(limit.name()) == canonical(name));
    let Some(first) = alike.next() else { return Ok(None) };
    match alike.find(|other| other.name() != first.name()) {
        Some(other) => Err(setting.mistake(format!("it could mean {first} or {other}"))),
        None => Ok(Some(first.name())),
    }
}

fn count(setting: &Setting, least: u64) -> Result<Units, Error> {
    let count = setting.number()?;
    if (least..=Units::MAX_COUNT.get()).contains(&count) {
        Ok(Units(count))
    } else {
        Err(setting.mistake(format!("it must be from {least} to 10^12")))
    }
}

/// A table, or text like `pro=5000, team=unlimited`.
fn plans(setting: &Setting) -> Result<Vec<(String, Setting)>, Error> {
    if setting.value.is_object() {
        return setting.table();
    }
    let plan = |item: &String| match item.split_once('=') {
        Some((plan, count)) if !plan.is_empty() => Ok(setting.part(plan, count.into())),
        _ => Err(setting.mistake(format!("write a plan as `pro=5000`, not `{item}`"))),
    };
    setting.list()?.iter().map(plan).collect()
}
