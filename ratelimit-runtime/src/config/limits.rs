//! The settings under `limits`.

use ratelimit_syntax::{canonical, unknown};

use super::value::Setting;
use crate::error::{Error, ErrorKind};
use crate::limit::{Limit, LimitSettings, registry};
use crate::quantity::Units;

pub(super) const FIELDS: [&str; 5] = ["count", "per", "zone", "burst", "plans"];

/// By the name of their limit.
#[derive(Default)]
pub(super) struct Limits(pub(super) Vec<(&'static str, LimitSettings)>);

impl Limits {
    pub(super) fn set(
        &mut self,
        limit: Limit,
        field: &str,
        setting: &Setting,
    ) -> Result<(), Error> {
        let settings = self.of(limit);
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
        limit: Limit,
        plan: &str,
        count: &Setting,
    ) -> Result<(), Error> {
        if count.is_blank() {
            return Ok(());
        }
        let listed = || limit.0.declared.plans.iter().map(|plan| plan.name);
        let exact = listed().find(|name| name.eq_ignore_ascii_case(plan));
        let alike = || listed().find(|name| canonical(name) == canonical(plan));
        let plan = exact.or_else(alike).unwrap_or(plan);
        let plans = &mut self.of(limit).plans;
        if plans.iter().any(|(earlier, _)| earlier.eq_ignore_ascii_case(plan)) {
            return Err(count.mistake("it is given twice"));
        }
        let is_unlimited = count.text()?.eq_ignore_ascii_case("unlimited");
        plans.push((
            plan.to_owned(),
            if is_unlimited { None } else { Some(self::count(count, 0)?) },
        ));
        Ok(())
    }

    fn of(&mut self, limit: Limit) -> &mut LimitSettings {
        let found = self.0.iter().position(|(name, _)| *name == limit.name());
        let index = found.unwrap_or_else(|| {
            self.0.push((limit.name(), LimitSettings::default()));
            self.0.len() - 1
        });
        &mut self.0[index].1
    }
}

/// The limit that `setting` calls `name`.
pub(super) fn find(name: &str, setting: &Setting) -> Result<Limit, Error> {
    let mut alike = Limit::all().iter().filter(|limit| canonical(limit.name()) == canonical(name));
    match (registry::find(name), alike.next()) {
        (Ok(limit), _) => Ok(limit),
        (Err(_), Some(&first)) => match alike.find(|other| other.name() != first.name()) {
            Some(other) => Err(setting.mistake(format!("it could mean {first} or {other}"))),
            None => Ok(first),
        },
        (Err(error), None) => {
            Err(Error::new(ErrorKind::UnknownLimit, setting.mistake(error).to_string()))
        }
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
